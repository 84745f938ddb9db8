# Given to Horovod's build as its toolchain file. Horovod asks for C++14, but torch's headers
# need C++20 and the bundled Gloo needs C++17, so the targets are amended once they exist.
function(dib_raise_standards)
  if(TARGET pytorch)
    set_property(TARGET pytorch PROPERTY CXX_STANDARD 20)
    set_property(TARGET gloo PROPERTY CXX_STANDARD 17)
    target_compile_options(pytorch PRIVATE "SHELL:-include string" "SHELL:-include cstdint")
  endif()
endfunction()
cmake_language(DEFER CALL dib_raise_standards)

# Debug symbols only lengthen the build.
set(CMAKE_CXX_FLAGS_RELWITHDEBINFO "-O2 -DNDEBUG" CACHE STRING "")
