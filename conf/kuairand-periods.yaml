# KuaiRand-Pure (Gao et al., CIKM 2022; CC BY-SA 4.0) under PDA's protocol: the log is cut into ten
# equal periods, nine train, and the tenth's clicks are looked for among all items.
# docs/results.md has the command.
warehouse: ../warehouse/kuairand-periods

log:
  path: ../../shared/data/kuairand/log_standard_4_25_to_5_08_pure.csv
  user: user_id
  item: video_id
  label: is_click
  # Squeezes the log's 14.03 days into the first ten of 2022, so that a period is a day.
  time: timestamp_millis(1640995200000 + bigint((time_ms - 1650812741436) * 0.7126))

fields: {time: [], counter_windows: [], recent_clicks: 0}

train:
  backbone: mf
  method: pda
  min_count: 1
  epochs: 30

recommend:
  exclude: clicked
