# SVHN's cropped digits, from its .mat files. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: svhn

spec:
  reader: robench.data.standard:open_svhn
  torchvision: SVHN
  download_by_split: true
  places: ["", svhn, SVHN]
  splits: {test: [test_32x32.mat], train: [train_32x32.mat], extra: [extra_32x32.mat]}
  classes: mnist
