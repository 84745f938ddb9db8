# Given to Horovod's build as its toolchain file. Horovod asks for C++14, but torch's headers
# need C++20 and the bundled Gloo needs C++17, so the targets are amended once they exist.
function(dib_raise_standards)
  if(TARGET pytorch)
    set_property(TARGET pytorch PROPERTY CXX_STANDARD 20)
    set_property(TARGET gloo PROPERTY CXX_STANDARD 17)
    # Both count on headers that newer standard libraries no longer include for them.
    target_compile_options(pytorch PRIVATE "SHELL:-include string" "SHELL:-include cstdint")
    target_compile_options(gloo PRIVATE "SHELL:-include cstdint")
    # The bundled FlatBuffers has a faulty template that nothing uses, and GCC now checks those.
    target_compile_options(pytorch PRIVATE -Wno-template-body)
  endif()
endfunction()
cmake_language(DEFER CALL dib_raise_standards)

# Horovod's process sets forget HOROVOD_GLOO_IFACE, and listen wherever the host's name leads: beyond
# loopback on some hosts, and out of the other hosts' reach on others.
set(dib_context "${CMAKE_SOURCE_DIR}/horovod/common/gloo/gloo_context.cc")
if(EXISTS "${dib_context}")
  file(READ "${dib_context}" dib_source)
  string(REPLACE "attr.iface = gloo_iface_;" "attr.iface = ParseGlooIface();" dib_source "${dib_source}")
  file(WRITE "${dib_context}" "${dib_source}")
endif()

# Debug symbols only lengthen the build.
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -DNDEBUG" CACHE STRING "")
