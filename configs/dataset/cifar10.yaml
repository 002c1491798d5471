# CIFAR-10, from its Python batches. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: cifar10

spec:
  reader: robench.data.standard:open_cifar
  torchvision: CIFAR10
  places: [cifar-10-batches-py, ""]
  splits:
    test: [test_batch]
    train: [data_batch_1, data_batch_2, data_batch_3, data_batch_4, data_batch_5]
  classes: ["airplane, plane, aeroplane", "automobile, car", bird, cat, deer, dog, frog, horse, ship, truck]
