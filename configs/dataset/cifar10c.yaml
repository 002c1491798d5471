# CIFAR-10-C, for `robench corruptions`.
defaults: [shared/published@_here_, _self_]
name: cifar10c
title: CIFAR-10-C
path: null  # the folder with labels.npy and an .npy file for each corruption

spec:
  reader: robench.data.corrupted:refuse
  clean: cifar10
  places: [CIFAR-10-C]
  splits: [test]
  classes: cifar10
