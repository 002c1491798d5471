# ImageNet-C, for `robench corruptions`.
defaults: [shared/published@_here_, _self_]
name: imagenetc
title: ImageNet-C
path: null  # the folder with CORRUPTION/SEVERITY/WNID/
split: val

spec:
  reader: robench.data.corrupted:refuse
  clean: imagenet
  places: [ImageNet-C, imagenet-c]
  splits: [val]
