from .run import Joint as Joint
