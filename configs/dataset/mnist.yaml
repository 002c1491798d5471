# MNIST, from its idx files, gzipped or not. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: mnist
spec: {reader: robench.data.standard:open_mnist, splits: [test, train]}
