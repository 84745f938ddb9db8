# The Open Bandit Dataset (Saito et al., arXiv:2008.07146; CC BY 4.0): one policy's folder. It logs
# positions and true propensities, and has no user ids.
#   ./pixiw run dib run --conf conf/open-bandit.yaml --date 2019-11-30
warehouse: ../warehouse/open-bandit

log:
  path: ../../shared/data/open_bandit/bts/all.csv
  item: item_id
  label: click
  time: timestamp
  position: position
  propensity: propensity_score

dimensions:
  - {path: ../../shared/data/open_bandit/bts/item_context.csv, key: item_id}

fields:
  categorical: [
    user_feature_0, user_feature_1, user_feature_2, user_feature_3,
    item_feature_1, item_feature_2, item_feature_3,
  ]
  numeric: [item_feature_0]
