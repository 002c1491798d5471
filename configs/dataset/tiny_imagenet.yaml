# Tiny-ImageNet: 200 classes of ImageNet at 64x64, in the order of their WordNet ids.
defaults: [shared/published@_here_, _self_]
name: tiny_imagenet
path: null  # the folder tiny-imagenet-200, or the one that holds it
split: val  # or train

spec:
  reader: robench.data.standard:open_tiny_imagenet
  places: [tiny-imagenet-200, ""]
  splits: {val: [val, wnids.txt], train: [train, wnids.txt]}
