# A label file with the columns path, label and, optionally, target.
defaults: [shared/common@_here_, _self_]
name: csv
root: null  # where the listed paths start; null: beside the file
path_column: null  # null: found by the usual names
label_column: null
target_column: null
spec: {reader: robench.data.listed:open_csv, splits: [null]}
