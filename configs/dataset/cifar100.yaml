# CIFAR-100 with its fine labels, from its Python files. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: cifar100
spec: {reader: robench.data.standard:open_cifar100, splits: [test, train]}
