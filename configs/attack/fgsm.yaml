defaults: [shared/common@_here_, _self_]
name: fgsm
loss: ce  # ce, mse, margin, dlr or an import path
early_stop: false
diversity: 0.0  # chance of a random resize and shift at each step (DI), such as 0.5
smoothing: 0  # side of a Gaussian kernel over the gradient (TI), such as 15

spec:
  title: FGSM
  prose: the fast gradient sign method (FGSM)
  plan: robench.attacks.gradient:plan
  revision: 1
  callable: FGSM
  norms: [linf, l2]
  cites:
    - key: goodfellow2015explaining
      authors: Ian J. Goodfellow, Jonathon Shlens, Christian Szegedy
      title: Explaining and Harnessing Adversarial Examples
      venue: International Conference on Learning Representations
      year: 2015
