"""The Gregorian calendar, for kernels and the host alike. Days count from 1970."""

# The days in 400 years, and those from 1 March of the year 0 to 1970.
_CYCLE, _BEFORE_1970 = 146097, 719468


def civil(days: int) -> tuple[int, int, int]:
    """The year, the month and the day."""
    # In years that start with March, the leap day is the last, and months follow a line.
    quarters = 4 * (days + _BEFORE_1970) + 3
    century, quarters = quarters // _CYCLE, quarters % _CYCLE | 3
    year, fifths = 100 * century + quarters // 1461, quarters % 1461 // 4 * 5 + 2
    month = fifths // 153 + 3
    return year + (month > 12), month - 12 * (month > 12), fifths % 153 // 5 + 1


def first_of_month(year: int, month: int) -> int:
    year, month = year - (month < 3), (month + 9) % 12
    return (
        365 * year + year // 4 - year // 100 + year // 400 + (153 * month + 2) // 5 - _BEFORE_1970
    )
