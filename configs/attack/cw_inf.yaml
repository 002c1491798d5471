# PGD on Carlini and Wagner's margin loss, with 30 steps as in Madry et al. (2018).
defaults: [pgd, _self_]
title: CW∞
steps: 30
loss: margin
