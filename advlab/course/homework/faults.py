"""The ways in which a task can fail. The arguments of each are the lines that explain it."""


class Mistake(BaseException):
    """The solution is wrong. A student's `except Exception` cannot swallow this."""


class Crash(Mistake):
    """The solution raised an exception."""


class Unwritten(Mistake):
    """The solution raises NotImplementedError."""


class Obstacle(Mistake):
    """The solution may be right, but something else was in the way. The instructor gets a note."""


class Missing(Obstacle, Unwritten):
    """The file has no function of the task's name."""


class Printed(Obstacle):
    """The code ran to its end, but printed something."""


class Stopped(Obstacle):
    """The process ended. A busy machine can cause this, so it is worth another try."""


class Late(Stopped):
    """The time ran out."""


BY_NAME = {
    kind.__name__: kind for kind in (Mistake, Crash, Unwritten, Obstacle, Missing, Printed, Late)
}
