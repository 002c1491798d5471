# CIFAR-10, from its Python batches. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: cifar10
spec: {reader: robench.data.standard:open_cifar10, splits: [test, train]}
