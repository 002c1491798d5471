# CIFAR-100-C, for `robench corruptions`.
defaults: [shared/published@_here_, _self_]
name: cifar100c
title: CIFAR-100-C
path: null  # the folder with labels.npy and an .npy file for each corruption

spec:
  reader: robench.data.corrupted:refuse
  clean: cifar100
  places: [CIFAR-100-C]
  splits: [test]
  classes: [apple, aquarium_fish, baby, bear, beaver, bed, bee, beetle, bicycle, bottle, bowl, boy,
    bridge, bus, butterfly, camel, can, castle, caterpillar, cattle, chair, chimpanzee, clock,
    cloud, cockroach, couch, crab, crocodile, cup, dinosaur, dolphin, elephant, flatfish, forest,
    fox, girl, hamster, house, kangaroo, keyboard, lamp, lawn_mower, leopard, lion, lizard, lobster,
    man, maple_tree, motorcycle, mountain, mouse, mushroom, oak_tree, orange, orchid, otter,
    palm_tree, pear, pickup_truck, pine_tree, plain, plate, poppy, porcupine, possum, rabbit,
    raccoon, ray, road, rocket, rose, sea, seal, shark, shrew, skunk, skyscraper, snail, snake,
    spider, squirrel, streetcar, sunflower, sweet_pepper, table, tank, telephone, television, tiger,
    tractor, train, trout, tulip, turtle, wardrobe, whale, willow_tree, wolf, woman, worm]
