# The bundled images that fit the model: Fashion-MNIST, or three ImageNet photos.
defaults: [shared/published@_here_, _self_]
name: sample
spec: {splits: [test]}
