# The layout of MovieLens's CSV releases. Point the paths at your copy. Its days are thin and span
# decades, so the ratings are split by share, and any date will do.
#   ./pixiw run dib run --conf conf/movielens.yaml --date 2026-01-02
warehouse: ../warehouse/movielens

log:
  path: ../data/movielens/ratings.csv
  user: userId
  item: movieId
  label: rating > 3

dimensions:
  - {path: ../data/movielens/movies.csv, key: movieId}

fields:
  multi: [genres]
  list_separator: "|"
