from numpy.random import default_rng


class TeamDistribution:
    def __init__(self):
        self.rng = default_rng()
