# The layout of Criteo's display advertising logs: tabs, no header, no times, no user or item ids.
# Point the path at your copy. Any date will do.
#   ./pixiw run dib run --conf conf/criteo.yaml --date 2026-01-02
warehouse: ../warehouse/criteo

log:
  path: ../data/criteo/train.txt
  columns: [
    label, i1, i2, i3, i4, i5, i6, i7, i8, i9, i10, i11, i12, i13,
    c1, c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13,
    c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26,
  ]
  item: coalesce(c1, 'none')  # the columns are anonymous, so one stands in for the item
  label: label

fields:
  numeric: [i1, i2, i3, i4, i5, i6, i7, i8, i9, i10, i11, i12, i13]
  categorical: [
    c2, c3, c4, c5, c6, c7, c8, c9, c10, c11, c12, c13,
    c14, c15, c16, c17, c18, c19, c20, c21, c22, c23, c24, c25, c26,
  ]

recommend:
  k: 0
