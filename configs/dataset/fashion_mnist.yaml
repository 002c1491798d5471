# Fashion-MNIST, from its idx files, gzipped or not. Downloads to `path`, or ~/.cache/robench.
defaults: [shared/published@_here_, _self_]
name: fashion_mnist

spec:
  reader: robench.data.standard:open_idx
  torchvision: FashionMNIST
  places: [FashionMNIST/raw, raw, ""]
  splits:
    test: [t10k-images-idx3-ubyte, t10k-labels-idx1-ubyte]
    train: [train-images-idx3-ubyte, train-labels-idx1-ubyte]
  classes: ["T-shirt/top, T-shirt, tshirt, top", "Trouser, trousers", Pullover, Dress, Coat, Sandal,
    Shirt, Sneaker, Bag, "Ankle boot, boot"]
