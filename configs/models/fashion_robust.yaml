# Trained against PGD at 16/255 by scripts/train_fashion.py.
factory: robench.models.fashion:fashion_robust
weights: null  # the factory loads the bundled ones
mean: [0.5]
std: [0.25]
channels: 1
classes: [T-shirt/top, Trouser, Pullover, Dress, Coat, Sandal, Shirt, Sneaker, Bag, Ankle boot]
