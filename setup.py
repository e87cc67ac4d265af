"""Hands the version, requirements and extras in settings.ini to setuptools."""

from configparser import ConfigParser
from pathlib import Path

from setuptools import setup

# No default section, or [extras] would inherit the keys of [DEFAULT].
config = ConfigParser(default_section="")
config.read(Path(__file__).with_name("settings.ini"), encoding="utf-8")
settings = config["DEFAULT"]
extras = {name: value.split() for name, value in config["extras"].items()}

setup(
    version=settings["version"],
    description=settings["description"],
    python_requires=f">={settings['min_python']}",
    install_requires=settings["requirements"].split(),
    extras_require={**extras, "all": [item for extra in extras.values() for item in extra]},
)
