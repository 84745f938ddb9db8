# Coat Shopping (Schnabel et al., ICML 2016; CC BY-NC 4.0), as CSV. It has no times, so the ratings
# of coats drawn at random are tested on, and the self-chosen ones are trained on. Any date will do.
#   ./pixiw run dib run --conf conf/coat.yaml --date 2026-01-02
warehouse: ../warehouse/coat

log:
  path: ../../shared/data/coat/ratings.csv
  user: user_id
  item: item_id
  label: rating > 3
  uniform: is_random = 1
  propensity: propensity

dimensions:
  - {path: ../../shared/data/coat/users.csv, key: user_id}
  - {path: ../../shared/data/coat/items.csv, key: item_id}

fields:
  categorical: [user_gender, age, location, fashioninterest, item_gender, jackettype, color, onfrontpage]

recommend:
  k: 50

# Chosen on the self-chosen ratings alone: see docs/results.md.
train:
  backbone: mf
  method: cvib
  dim: 8
  learning_rate: 0.001
  batch_size: 128
  epochs: 40
  patience: 4
  refit: all
