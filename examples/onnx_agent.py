"""One agent of an exported policy. It depends only on numpy and onnxruntime."""

import numpy as np
import onnxruntime
from numpy.typing import ArrayLike


class Agent:
    def __init__(self, path: str, index: int) -> None:
        self.session, self.index = onnxruntime.InferenceSession(path), index
        self.reset()

    def reset(self) -> None:
        """Clear the recurrent state and the last action. Call it before each episode."""
        hidden_size = next(node.shape[1] for node in self.session.get_inputs() if node.name == "hidden")
        self.hidden, self.action = np.zeros((1, hidden_size), np.float32), np.array([-1], np.int64)

    def act(self, observation: ArrayLike, available: ArrayLike) -> int:
        inputs = {
            "agent": np.array([self.index], np.int64),
            "observation": np.array([observation], np.float32),
            "available": np.array([available], bool),
            "last_action": self.action,
            "hidden": self.hidden,
        }
        self.action, self.hidden = self.session.run(["action", "next_hidden"], inputs)
        return int(self.action[0])
