"""The real engine on a virtual clock, fed by recorded learning curves."""

from forktune.simulation.result import Simulation
from forktune.simulation.simulator import simulate
from forktune.simulation.table import CurveTable

__all__ = ["CurveTable", "Simulation", "simulate"]
