"""Each parameter's importance, as bars."""

from forktune.core.states import TrialState
from forktune.report import drawing
from forktune.report.drawing import STATE_STYLES, Chart
from forktune.results.importance import Importance

_MOST_BARS = 20


def importance_bars(found: Importance) -> Chart:
    shares = list(found.shares.items())[:_MOST_BARS]
    rows = list(range(len(shares)))
    bars = {
        "type": "bar",
        "orientation": "h",
        "x": [share for _, share in shares],
        "y": rows,
        "width": 0.56,
        "text": [f"{share:.0%}" for _, share in shares],
        "textposition": "outside",
        "cliponaxis": False,
        "hovertext": [f"{drawing.escaped(name, 200)}: {share:.1%}" for name, share in shares],
        "hoverinfo": "text",
        "marker": {
            "color": drawing.FAINT if found.doubt else STATE_STYLES[TrialState.COMPLETE].colour
        },
        "showlegend": False,
    }
    ticks = {"tickvals": rows, "ticktext": drawing.tick_labels([name for name, _ in shares], 24)}
    layout = {
        "xaxis": {"visible": False, "range": [0, shares[0][1] * 1.15]},
        "yaxis": ticks | {"range": [len(rows) - 0.5, -0.5], "showgrid": False},
        "height": 40 + 32 * len(rows),
    }
    fit = (
        f"From {found.trials:,} trials. The model behind it predicts {found.explained:.0%} of the "
        "variance in their ranks."
    )
    more = f"The first {_MOST_BARS} of {len(found.shares):,} parameters are drawn."
    notes = [found.doubt or fit] + [more] * (len(found.shares) > _MOST_BARS)
    return Chart([{"data": [bars], "layout": layout}], notes)
