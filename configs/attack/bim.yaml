defaults: [shared/common@_here_, _self_]
name: bim
steps: 10
step_size: null  # in eps's unit; null is eps/4, or more if the steps are too few for that
loss: ce  # ce, mse, margin, dlr or an import path
early_stop: true
diversity: 0.0  # chance of a random resize and shift at each step (DI), such as 0.5
smoothing: 0  # side of a Gaussian kernel over the gradient (TI), such as 15

spec:
  title: BIM-{steps}
  prose: the basic iterative method (BIM)
  plan: robench.attacks.gradient:plan
  revision: 1
  callable: BIM
  norms: [linf, l2]
  cites:
    - key: kurakin2017adversarial
      authors: Alexey Kurakin, Ian Goodfellow, Samy Bengio
      title: Adversarial Examples in the Physical World
      venue: International Conference on Learning Representations, Workshop Track
      year: 2017
