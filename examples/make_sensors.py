"""Write sensors.csv: invented readings from three pumps, with a few faults planted in them."""

import csv
import datetime
import random
import sys
from pathlib import Path

ROWS = 1500
SPEEDS = {"intake": 1150, "booster": 1450, "return": 1750}
DIGITS = {
    "speed_rpm": 0,
    "flow_m3h": 1,
    "pressure_bar": 2,
    "current_a": 1,
    "bearing_c": 1,
    "vibration_mm_s": 2,
}
# Row: what each column is multiplied by. The last three leave every value within its column's usual range.
FAULTS = {
    212: {"vibration_mm_s": 3.6, "bearing_c": 1.35},  # a failing bearing
    655: {"pressure_bar": 2.4},  # a closed valve
    1040: {"bearing_c": 0.0},  # a loose probe
    1333: {"flow_m3h": 0.3, "current_a": 0.55},  # running dry
    384: {"flow_m3h": 1.5},
    803: {"pressure_bar": 0.45},
    1179: {"current_a": 2.6},
}
GAPS = {97: "flow_m3h", 498: "bearing_c", 1201: "flow_m3h"}


def reading(row: int, noise: random.Random) -> list[str]:
    pump = list(SPEEDS)[row % 3]
    speed = SPEEDS[pump] * noise.gauss(1, 0.03)
    load = speed / 1450  # flow goes with speed, pressure with its square and power with its cube
    usual = [speed, 120 * load, 4.2 * load**2, 31 * load**3, 38 + 20 * load, 2.1 * load]
    spreads = [0, 0.02, 0.02, 0.02, 0.015, 0.06]
    cells = []
    for (name, digits), value, spread in zip(DIGITS.items(), usual, spreads, strict=True):
        value *= noise.gauss(1, spread) * FAULTS.get(row, {}).get(name, 1)
        cells.append("" if GAPS.get(row) == name else f"{value:.{digits}f}")
    time = datetime.datetime(2025, 3, 3) + datetime.timedelta(minutes=10 * (row // 3))
    return [f"{row + 1:05}", f"{time:%Y-%m-%d %H:%M}", pump, *cells]


if __name__ == "__main__":
    path, noise = (
        Path(sys.argv[1] if sys.argv[1:] else Path(__file__).with_name("sensors.csv")),
        random.Random(0),
    )
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["reading_id", "time", "pump", *DIGITS])
        writer.writerows(reading(row, noise) for row in range(ROWS))
