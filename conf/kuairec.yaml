# Likes from KuaiRec (Gao et al., CIKM 2022; CC BY-SA 4.0): a log of clicks alone, with no times or
# positions. `./pixiw run bench likes` judges its lists on the fully observed block.
#   ./pixiw run dib run --conf conf/kuairec.yaml --date 2026-01-02
warehouse: ../warehouse/kuairec

log:
  path: ../../shared/data/kuairec_likes/biased_likes.csv.gz
  user: user_id
  item: video_id
  label: true
  test_share: 0.01

dimensions:
  - {path: ../../shared/data/kuairec_likes/videos.csv.gz, key: video_id}

fields:
  multi: [tags]
