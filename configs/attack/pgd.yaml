defaults: [shared/common@_here_, _self_]
name: pgd
steps: 10
step_size: null  # in eps's unit; null is eps/4, or more if the steps are too few for that
loss: ce  # ce, mse, margin, dlr or an import path
early_stop: true
random_start: true
restarts: 1
diversity: 0.0  # chance of a random resize and shift at each step (DI), such as 0.5
smoothing: 0  # side of a Gaussian kernel over the gradient (TI), such as 15

spec:
  title: PGD-{steps}
  prose: projected gradient descent (PGD)
  plan: robench.attacks.gradient:plan
  revision: 1
  callable: PGD
  norms: [linf, l2]
  cites:
    - key: madry2018towards
      authors: Aleksander Madry, Aleksandar Makelov, Ludwig Schmidt, Dimitris Tsipras, Adrian Vladu
      title: Towards Deep Learning Models Resistant to Adversarial Attacks
      venue: International Conference on Learning Representations
      year: 2018
