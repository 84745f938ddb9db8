# KuaiRand-Pure (Gao et al., CIKM 2022; CC BY-SA 4.0), the standard-policy log.
# Point the three paths at your copy, then:
#   ./pixiw run dib run --conf conf/kuairand.yaml --date 2022-05-08
warehouse: ../warehouse/kuairand
timezone: Asia/Shanghai

log:
  path: ../../shared/data/kuairand/log_standard_4_25_to_5_08_pure.csv
  user: user_id
  item: video_id
  label: is_click
  time: timestamp_millis(time_ms)  # the `date` column disagrees with it on some rows

dimensions:
  - {path: ../../shared/data/kuairand/user_features_pure.csv, key: user_id}
  - {path: ../../shared/data/kuairand/video_features_basic_pure.csv, key: video_id}

# play_time_ms, long_view, is_like and their kind are outcomes. As fields they would leak the label.
fields:
  categorical: [
    tab, author_id, video_type, upload_type, music_type, user_active_degree, is_live_streamer,
    is_video_author, follow_user_num_range, fans_user_num_range, friend_user_num_range,
    register_days_range, onehot_feat0, onehot_feat1, onehot_feat2, onehot_feat3, onehot_feat4,
    onehot_feat5, onehot_feat6, onehot_feat7, onehot_feat8, onehot_feat9, onehot_feat10,
    onehot_feat11, onehot_feat12, onehot_feat13, onehot_feat14, onehot_feat15, onehot_feat16,
    onehot_feat17, is_lowactive_period, upload_dt,
  ]
  numeric: [duration_ms, server_width, server_height]
  multi: [tag]
  counters: [[user, tab], [item, tab], author_id]

outcomes:
  long_view: {value: long_view, after: click}
  like: {value: is_like}
  watch: {value: play_time_ms, kind: amount, adjusted_for: duration_ms}

train:
  workers: 2
  embedding_prior: 30  # chosen on 7 May
