# Parquet in Hugging Face's layout.
defaults: [shared/common@_here_, _self_]
name: parquet
path: null  # a file, or a folder of them
split: null  # picks a folder's files by name, such as validation
image_column: null  # null: found by the usual names
label_column: null
target_column: null
spec: {reader: robench.data.parquet:open_parquet}
