# ImageNet-1k, in class folders or flat.
defaults: [shared/published@_here_, _self_]
name: imagenet
path: null  # the folder that holds val/
split: val  # or train
labels: null  # if flat: LOC_val_solution.csv or the devkit; null looks for them nearby
spec: {reader: robench.data.imagenet:open_imagenet, splits: [val, train]}
