"""Sixty functions as people post them in questions about `apply`, left as they were written."""

# ruff: noqa
import io, math, re
from datetime import datetime, date, timedelta
import numpy as np
import pandas as pd

CSV = """id,name,email,city,state,zip,signup,last_seen,dob,age,qty,price,discount,score,lat,lon,amount,phone,tags,status,active,comment
1,Alice Smith,alice.smith@gmail.com,New York,NY,10001,2021-03-15,2023-01-05 14:30:00,15/04/1989,34,3,19.99,0.1,88.5,40.7128,-74.006,"$1,200.50",(212) 555-0101,"red,green",open,True,Great product would buy again
2,bob jones,BOB@Yahoo.com,Boston,MA,2108,2020-12-31,2023-02-11 08:05:10,01/12/1977,,0,5.5,,72.25,42.3601,-71.0589,$35.00,617-555-0102,blue,closed,False,
3,"Carla M. Díaz",,São Paulo,,1310,2022-07-04,,29/02/2000,23,12,120.0,0.25,,-23.5505,-46.6333,$980,,"red,blue,black",pending,True,bad. Really BAD service!
4,Dan O'Neil,dan@corp.example.org,,CA,94105,2019-01-26,2022-11-30 23:59:59,07/07/1955,67,1,2.675,0.0,59.0,37.7749,-122.4194,"$12,000.00",415.555.0104,,open,True,ok
5, Eve  Adams ,eve_a@gmail.com,Chicago,IL,60601,2023-02-28,2023-03-01 00:00:00,31/10/2006,16,7,49.5,,95.0,41.8781,-87.6298,$0.99,3125550105,green,cancelled,False,Refund requested for order 4411
6,Frank Li,frank.li@outlook.com,New York,NY,10027,2021-03-20,2023-01-21 19:45:00,22/08/1981,41,-2,1050.0,0.5,80.0,40.8116,-73.9465,$-20.10,(646) 555-0106,"black,red",closed,True,good value
7,Grace,grace@uni.edu,Austin,TX,73301,2018-10-07,,03/03/1993,,25,0.0,0.05,64.4,30.2672,-97.7431,$410.25,512-555-0107,blue,open,False,
8,Hans Müller,hans@web.de,Boston,MA,2115,2022-01-01,2022-12-25 12:00:00,11/11/1964,58,4,310.45,0.15,,42.3429,-71.1003,"$3,333.33",,"green,blue",pending,True,Not great not terrible
"""


def load():
    return pd.read_csv(io.StringIO(CSV), parse_dates=["signup", "last_seen"])


STATES = {"NY": "New York", "MA": "Massachusetts", "CA": "California", "TX": "Texas"}
RATES = {"open": 1.0, "closed": 0.5, "pending": 0.75, "cancelled": 0}
EAST = ["New York", "Boston"]
STOP = {"for", "would", "not", "the"}
KEYWORDS = ["great", "good", "refund"]
TODAY = pd.Timestamp("2023-06-01")
REGIONS = {"east": ["NY", "MA"], "west": ["CA"], "south": ["TX"]}


def age_group(age):
    if pd.isnull(age):
        return "Unknown"
    elif age < 18:
        return "Child"
    elif 18 <= age < 65:
        return "Adult"
    else:
        return "Senior"


def grade(s):
    for cut, letter in [(90, "A"), (80, "B"), (70, "C"), (60, "D")]:
        if s >= cut:
            return letter
    return "F"


def clean_currency(x):
    """If the value is a string, remove the currency symbol"""
    if isinstance(x, str):
        return float(x.replace("$", "").replace(",", ""))
    return x


def domain(e):
    try:
        return e.split("@")[1].lower()
    except:
        return None


def add_tax(x, rate, shipping=0):
    return x * (1 + rate) + shipping


def season(d):
    if d.month in (12, 1, 2):
        return "Winter"
    if d.month in range(3, 6):
        return "Spring"
    if d.month in [6, 7, 8]:
        return "Summer"
    return "Fall"


def calculate_age(born):
    born = datetime.strptime(born, "%d/%m/%Y").date()
    today = date(2023, 6, 1)
    return today.year - born.year - ((today.month, today.day) < (born.month, born.day))


def region(state):
    for k, v in REGIONS.items():
        if state in v:
            return k
    return np.nan


def is_prime(n):
    if n < 2:
        return False
    for i in range(2, int(n**0.5) + 1):
        if n % i == 0:
            return False
    return True


def label(row):
    if row["status"] == "open" and row["qty"] > 2:
        val = "hot"
    elif row["status"] in ("closed", "cancelled"):
        val = "done"
    else:
        val = "other"
    return val


def haversine(lon1, lat1, lon2, lat2):
    lon1, lat1, lon2, lat2 = map(math.radians, [lon1, lat1, lon2, lat2])
    a = (
        math.sin((lat2 - lat1) / 2) ** 2
        + math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    )
    return round(2 * 6371 * math.asin(math.sqrt(a)), 3)


def impute_age(cols):
    age = cols["age"]
    if pd.isnull(age):
        if cols["active"]:
            return 37
        return 24
    return age


def safe_div(row):
    try:
        return row["price"] / row["qty"]
    except ZeroDivisionError:
        return 0


def totals(row):
    net = row.price * row.qty
    return pd.Series({"net": net, "tax": net * 0.2})


def add_cols(row):
    row["total"] = row["price"] * row["qty"]
    return row


def reasons(row):
    out = []
    if pd.isna(row["email"]):
        out.append("no email")
    if row["qty"] <= 0:
        out.append("bad qty")
    return "; ".join(out)


def human(n):
    if n >= 1000:
        return "%.1fK" % (n / 1000)
    return str(n)


SIXTY = {
    "square": lambda df, **e: df["qty"].apply(lambda x: x**2, **e),
    "flag": lambda df, **e: df["price"].apply(lambda x: 1 if x > 100 else 0, **e),
    "age_group": lambda df, **e: df["age"].apply(age_group, **e),
    "grade": lambda df, **e: df["score"].apply(grade, **e),
    "log": lambda df, **e: df["price"].apply(lambda x: np.log(x) if x > 0 else 0, **e),
    "round": lambda df, **e: df["price"].map(lambda x: round(x, 2), **e),
    "args": lambda df, **e: df["price"].apply(add_tax, args=(0.2,), shipping=5, **e),
    "zscore": lambda df, **e: df["price"].apply(
        lambda x: (x - df["price"].min()) / (df["price"].max() - df["price"].min()), **e
    ),
    "int_or_blank": lambda df, **e: df["age"].apply(
        lambda x: int(x) if not pd.isna(x) else "", **e
    ),
    "prime": lambda df, **e: df["qty"].apply(is_prime, **e),
    "money": lambda df, **e: df["price"].map("${:,.2f}".format, **e),
    "percent": lambda df, **e: df["discount"].map(lambda x: f"{x:.1%}", **e),
    "human": lambda df, **e: df["price"].apply(human, **e),
    "zip": lambda df, **e: df["zip"].apply(lambda x: str(x).zfill(5), **e),
    "len": lambda df, **e: df["name"].apply(len, **e),
    "upper": lambda df, **e: df["status"].map(str.upper, **e),
    "title": lambda df, **e: df["name"].apply(lambda x: x.strip().title(), **e),
    "last_name": lambda df, **e: df["name"].apply(lambda x: x.split()[-1], **e),
    "initials": lambda df, **e: df["name"].apply(
        lambda x: "".join(w[0].upper() for w in x.split()), **e
    ),
    "domain": lambda df, **e: df["email"].apply(domain, **e),
    "domain_crash": lambda df, **e: df["email"].apply(lambda x: x.split("@")[1], **e),
    "lower_if_str": lambda df, **e: df["city"].map(
        lambda s: s.lower() if type(s) == str else s, **e
    ),
    "currency": lambda df, **e: df["amount"].apply(clean_currency, **e),
    "digits": lambda df, **e: df["phone"].apply(
        lambda x: "".join(c for c in str(x) if c.isdigit()), **e
    ),
    "regex": lambda df, **e: df["phone"].apply(lambda x: re.sub(r"\D", "", str(x)), **e),
    "word_count": lambda df, **e: df["comment"].apply(lambda x: len(str(x).split(" ")), **e),
    "stopwords": lambda df, **e: (
        df["comment"]
        .fillna("")
        .apply(lambda x: " ".join([w for w in x.split() if w.lower() not in STOP]), **e)
    ),
    "keywords": lambda df, **e: df["comment"].apply(
        lambda x: any(k in str(x).lower() for k in KEYWORDS), **e
    ),
    "tags_list": lambda df, **e: df["tags"].apply(
        lambda x: x.split(",") if pd.notnull(x) else [], **e
    ),
    "truncate": lambda df, **e: df["comment"].map(
        lambda x: x[:10] + "..." if len(x) > 10 else x, na_action="ignore", **e
    ),
    "dict_get": lambda df, **e: df["state"].apply(lambda x: STATES.get(x, x), **e),
    "in_list": lambda df, **e: df["city"].apply(lambda x: "East" if x in EAST else "Other", **e),
    "region": lambda df, **e: df["state"].apply(region, **e),
    "yes_no": lambda df, **e: df["active"].map(lambda x: "Yes" if x == True else "No", **e),
    "strftime": lambda df, **e: df["signup"].apply(lambda x: x.strftime("%b %Y"), **e),
    "strptime": lambda df, **e: df["dob"].apply(lambda x: datetime.strptime(x, "%d/%m/%Y"), **e),
    "calc_age": lambda df, **e: df["dob"].apply(calculate_age, **e),
    "season": lambda df, **e: df["signup"].apply(season, **e),
    "month_start": lambda df, **e: df["signup"].apply(lambda d: d.replace(day=1), **e),
    "week_start": lambda df, **e: df["signup"].apply(
        lambda d: d - timedelta(days=d.weekday()), **e
    ),
    "to_date": lambda df, **e: df["last_seen"].apply(
        lambda x: x.date() if pd.notnull(x) else None, **e
    ),
    "days_ago": lambda df, **e: df["last_seen"].apply(lambda x: (TODAY - x).days, **e),
    "row_product": lambda df, **e: df.apply(lambda row: row.price * row.qty, axis=1, **e),
    "row_label": lambda df, **e: df.apply(label, axis=1, **e),
    "row_discount": lambda df, **e: df.apply(
        lambda r: r["price"] if np.isnan(r["discount"]) else r["price"] * (1 - r["discount"]),
        axis=1,
        **e,
    ),
    "row_haversine": lambda df, **e: df.apply(
        lambda r: haversine(r["lon"], r["lat"], -0.1276, 51.5072), axis=1, **e
    ),
    "row_impute": lambda df, **e: df[["age", "active"]].apply(impute_age, axis=1, **e),
    "row_safe_div": lambda df, **e: df.apply(safe_div, axis=1, **e),
    "row_fstring": lambda df, **e: df.apply(
        lambda r: f"{r['name']} ({r['city']}, {r['age']})", axis=1, **e
    ),
    "row_join": lambda df, **e: df[["city", "state", "zip"]].apply(
        lambda x: ", ".join(x.dropna().astype(str)), axis=1, **e
    ),
    "row_rate": lambda df, **e: df.apply(lambda r: r["price"] * RATES[r["status"]], axis=1, **e),
    "row_hours": lambda df, **e: df.apply(
        lambda r: (r["last_seen"] - r["signup"]).total_seconds() / 3600, axis=1, **e
    ),
    "row_range": lambda df, **e: df[["age", "score", "price"]].apply(
        lambda x: x.max() - x.min(), axis=1, **e
    ),
    "row_nulls": lambda df, **e: df.apply(lambda x: x.isnull().sum(), axis=1, **e),
    "row_series": lambda df, **e: df.apply(totals, axis=1, **e),
    "row_expand": lambda df, **e: df.apply(
        lambda r: (r["qty"] + 1, r["name"].upper()), axis=1, result_type="expand", **e
    ),
    "row_mutate": lambda df, **e: df[["price", "qty"]].apply(add_cols, axis=1, **e),
    "row_reasons": lambda df, **e: df.apply(reasons, axis=1, **e),
    "row_contains": lambda df, **e: df.apply(
        lambda x: x["name"].split()[0].lower() in str(x["email"]).lower(), axis=1, **e
    ),
    "row_prev": lambda df, **e: df.apply(
        lambda r: r["price"] - df.loc[r.name - 1, "price"] if r.name > 0 else 0, axis=1, **e
    ),
}
assert len(SIXTY) == 60, len(SIXTY)
