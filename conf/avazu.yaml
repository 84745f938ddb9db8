# The layout of Avazu's click-through log. Point the path at your copy.
#   ./pixiw run dib run --conf conf/avazu.yaml --date 2014-10-30
warehouse: ../warehouse/avazu

log:
  path: ../data/avazu/train.gz
  format: csv
  id: id
  user: nullif(device_id, 'a99f214a')  # most rows have this one, for an unknown device
  item: C14  # anonymous, and commonly taken for the ad
  label: click
  time: hour
  time_format: yyMMddHH
  position: banner_pos

fields:
  categorical: [
    C1, site_id, site_domain, site_category, app_id, app_domain, app_category, device_ip,
    device_model, device_type, device_conn_type, C15, C16, C17, C18, C19, C20, C21,
  ]
