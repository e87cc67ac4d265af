from .joint import Joint as Joint
