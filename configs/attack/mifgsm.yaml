defaults: [shared/common@_here_, _self_]
name: mifgsm
steps: 10
step_size: null  # in eps's unit; null is eps/4, or more if the steps are too few for that
loss: ce  # ce, mse, margin, dlr or an import path
early_stop: true
momentum: 1.0
diversity: 0.0  # chance of a random resize and shift at each step (DI), such as 0.5
smoothing: 0  # side of a Gaussian kernel over the gradient (TI), such as 15

spec:
  title: MI-FGSM-{steps}
  prose: the momentum iterative method (MI-FGSM)
  plan: robench.attacks.gradient:plan
  revision: 1
  callable: MIFGSM
  norms: [linf, l2]
  cites:
    - key: dong2018boosting
      authors: Yinpeng Dong, Fangzhou Liao, Tianyu Pang, Hang Su, Jun Zhu, Xiaolin Hu, Jianguo Li
      title: Boosting Adversarial Attacks with Momentum
      venue: IEEE Conference on Computer Vision and Pattern Recognition
      year: 2018
