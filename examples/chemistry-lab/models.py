"""Mechanisms that take a fixed time over any move. They have no kinematics, and never collide."""

from dataclasses import dataclass, field

from hardgate_simulators.models.contract import Model, action, parameter, state


@dataclass
class Mechanism(Model):
    travel: float = parameter(0.5, "s", "For any move.", uncertainty=0.2)
    moving: bool = state(False)

    _goal: dict = field(default_factory=dict)
    _left: float = 0.0

    def go(self, **goal):
        self._goal = {name: there for name, there in goal.items() if there is not None}
        self._left, self.moving = self.travel, True

    @action()
    def halt(self):
        self._goal, self._left, self.moving = {}, 0.0, False

    def reboot(self):
        self.halt()

    def advance(self, seconds):
        if seconds >= self._left:
            vars(self).update(self._goal)
            self.halt()
            return
        for name, there in self._goal.items():
            here = getattr(self, name)
            setattr(self, name, here + (there - here) * seconds / self._left)
        self._left -= seconds


@dataclass
class N9(Mechanism):
    x: float = state(0.0, "mm")
    y: float = state(200.0, "mm")
    z: float = state(300.0, "mm")
    velocity: float = state(20000.0, "1/s")
    acceleration: float = state(20000.0, "1/s/s")

    @action(
        x="mm", y="mm", z="mm", gripper="deg", elbow_bias="", velocity="1/s", acceleration="1/s/s"
    )
    def move(self, x=None, y=None, z=None, **_):
        self.go(x=x, y=y, z=z)

    @action(if_needed="")
    def home(self, if_needed):
        self.go(x=0.0, y=200.0, z=300.0)

    @action(velocity="1/s", acceleration="1/s/s")
    def set_speed(self, velocity, acceleration):
        self.velocity, self.acceleration = velocity, acceleration


_POSE = {
    **dict.fromkeys(("x", "y", "z", "end"), "mm"),
    **dict.fromkeys(("rx", "ry", "rz"), "deg"),
    **{"relative": "", "frame": "", "velocity": "mm/s", "acceleration": "mm/s/s"},
}


@dataclass
class UR3(Mechanism):
    joint_0: float = state(-262.25, "deg")
    joint_1: float = state(-89.68, "deg")
    joint_2: float = state(-106.69, "deg")
    joint_3: float = state(197.43, "deg")
    joint_4: float = state(-170.55, "deg")
    joint_5: float = state(722.0, "deg")

    @action(joints="deg", relative="", velocity="deg/s", acceleration="deg/s/s")
    def move_joints(self, joints, relative, **_):
        goal = {f"joint_{index}": angle for index, angle in enumerate(joints)}
        self.go(**{name: angle + relative * getattr(self, name) for name, angle in goal.items()})

    @action(**_POSE)
    def move_to_location(self, **_):
        """It takes its time, but the joints do not show it."""
        self.go()


@dataclass
class Pump(Mechanism):
    plunger: float = state(0.0)

    @action(position="")
    def move_to(self, position):
        self.go(plunger=position)

    @action(counts="")
    def draw(self, counts):
        self.go(plunger=self.plunger + counts)


@dataclass
class Doser(Mechanism):
    stage: float = state(0.0)

    @action()
    def home_stage(self):
        self.go(stage=0.0)

    @action(steps="", speed="1/s")
    def move_stage(self, steps, speed):
        self.go(stage=self.stage + steps)

    @action()
    def dose(self):
        self.go()
