# The layout of Yahoo! R3, which may be used only under an agreement with Yahoo: two files of tabs
# with no header. Put the self-selected ratings in a folder `random=0`, and those of songs drawn at
# random in `random=1`. It has no times, so any date will do.
#   ./pixiw run dib run --conf conf/yahoo-r3.yaml --date 2026-01-02
warehouse: ../warehouse/yahoo-r3

log:
  path: ../data/yahoo-r3
  columns: [user, song, rating]
  user: user
  item: song
  label: rating > 3
  uniform: random

recommend:
  k: 50

train:
  backbone: mf
  refit: all
