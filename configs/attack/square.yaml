defaults: [shared/common@_here_, _self_]
name: square
steps: 5000  # queries
loss: margin
restarts: 1
rescale: false  # shrink the squares sooner for fewer queries, as if there were 10,000

spec:
  title: Square
  prose: the score-based Square Attack
  plan: robench.attacks.square:plan
  revision: 1
  callable: Square
  norms: [linf, l2]
  counts: queries
  settings:
    rescale: {type: bool, says: a schedule rescaled to the budget}
    steps: {type: int, ge: 1, le: 1000000, says: "{} queries", says_one: one query}
  cites:
    - key: andriushchenko2020square
      authors: Maksym Andriushchenko, Francesco Croce, Nicolas Flammarion, Matthias Hein
      title: "Square Attack: A Query-Efficient Black-Box Adversarial Attack via Random Search"
      venue: European Conference on Computer Vision
      year: 2020
