"""A generated survey of a town, whose people fall into known groups."""

import numpy as np
import pandas as pd

from nla.data.survey import Survey
from nla.data.wording import MISSING, Item

OPTIONS = ("Strongly agree", "Agree", "Disagree", "Strongly disagree")
# Each statement's sign says which end of its axis agrees. An axis has two grids, so that one predicts the other.
GRIDS = {
    ("growth", "building"): {
        "The town should build more houses.": 1,
        "A new factory would be good for us.": 1,
        "The meadows must stay as they are.": -1,
    },
    ("growth", "roads"): {
        "We need a wider road to the city.": 1,
        "There are too many cars already.": -1,
        "An airport would help the town.": 1,
    },
    ("spending", "taxes"): {
        "Taxes are too high.": -1,
        "The rich should pay more.": 1,
        "The council wastes our money.": -1,
    },
    ("spending", "services"): {
        "Buses should be free.": 1,
        "The library deserves more money.": 1,
        "People should pay for their own care.": -1,
    },
}
GROUPS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
PEOPLE = 600


def generated_survey(seed: int) -> Survey:
    """Party follows spending, and age follows growth, for four people in five. Gender follows nothing."""
    generator = np.random.default_rng(seed)
    groups = generator.integers(len(GROUPS), size=PEOPLE)
    views = GROUPS[groups] + generator.normal(0, 0.25, (PEOPLE, 2))
    items, columns = [], []
    for (axis, grid), statements in GRIDS.items():
        for number, (text, sign) in enumerate(statements.items(), 1):
            items.append(Item(f"{grid}_{number}", text, OPTIONS, tuple(np.linspace(0, 1, 4).tolist()), grid))
            agreement = sign * views[:, int(axis == "spending")] + generator.normal(
                generator.normal(0, 0.4), 0.35, PEOPLE
            )
            columns.append(np.digitize(-agreement, [-1, 0, 1]))
    answers = np.where(generator.random((PEOPLE, len(items))) < 0.03, MISSING, np.column_stack(columns))
    signs = (GROUPS[groups] > 0) ^ (generator.random((PEOPLE, 2)) < 0.2)
    traits = {
        "age": np.where(signs[:, 0], "under 45", "45 or over"),
        "gender": generator.choice(["female", "male"], PEOPLE),
        "party": np.where(signs[:, 1], "Labour", "Conservative"),
    }
    note = f"With no data.path=, the survey is generated: {PEOPLE} people in {len(GROUPS)} known groups."
    frame = pd.DataFrame(traits, list(map(str, range(PEOPLE))))
    return Survey(items, answers, generator.uniform(0.5, 1.5, PEOPLE), frame, ["party"], [note], groups)
