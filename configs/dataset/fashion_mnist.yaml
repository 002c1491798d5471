# Fashion-MNIST, from its idx files, gzipped or not. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: fashion_mnist
spec: {reader: robench.data.standard:open_fashion_mnist, splits: [test, train]}
