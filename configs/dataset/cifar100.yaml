# CIFAR-100 with its fine labels, from its Python files. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: cifar100

spec:
  reader: robench.data.standard:open_cifar
  torchvision: CIFAR100
  places: [cifar-100-python, ""]
  splits: {test: [test], train: [train]}
