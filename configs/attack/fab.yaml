defaults: [shared/common@_here_, _self_]
name: fab
steps: 100
targets: 9  # runs toward this many likeliest wrong classes

spec:
  title: FAB
  prose: the fast adaptive boundary attack (FAB)
  plan: robench.attacks.fab:plan
  revision: 1
  callable: FAB
  norms: [linf, l2, l1]
  cites:
    - key: croce2020minimally
      authors: Francesco Croce, Matthias Hein
      title: Minimally Distorted Adversarial Examples with a Fast Adaptive Boundary Attack
      venue: International Conference on Machine Learning
      year: 2020
