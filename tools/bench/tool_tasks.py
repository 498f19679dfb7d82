"""Forty tasks for a model with tools, and the tools themselves. All are model-labelled.

The tools' facts are made up, so a right answer can only have come from a right call.
"""

import re
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, str]  # Each one's JSON type. All are required.
    results: dict[str, str]  # By the arguments' values, joined by commas and in lower case.

    @property
    def schema(self) -> dict[str, Any]:
        properties = {name: {"type": kind} for name, kind in self.parameters.items()}
        return {"type": "object", "properties": properties, "required": list(self.parameters)}

    def run(self, arguments: dict[str, Any]) -> str:
        key = ",".join(str(arguments.get(name, "")).strip().lower() for name in self.parameters)
        return self.results.get(key, "Nothing was found for these arguments.")


@dataclass(frozen=True)
class Task:
    tools: tuple[Tool, ...]
    question: str
    calls: tuple[str, ...]  # The tools that it needs, in order unless `any_order`.
    facts: tuple[str, ...]  # A right answer matches each of these patterns.
    any_order: bool = False

    def begins_rightly(self, first_calls: list[str]) -> bool:
        if not self.calls or not first_calls:
            return not self.calls and not first_calls
        return first_calls[0] in (self.calls if self.any_order else self.calls[:1])

    def is_answered_by(self, answer: str) -> bool:
        return all(re.search(fact, answer, re.IGNORECASE) for fact in self.facts)


SHOP = (
    Tool(
        "order_status",
        "Get the delivery status of an order.",
        {"order_id": "integer"},
        {
            "5512": '{"status": "shipped", "arrives": "Thursday"}',
            "8830": '{"status": "cancelled"}',
            "7104": '{"status": "held at customs"}',
        },
    ),
    Tool(
        "stock_level",
        "Get how many units of a product are in the warehouse.",
        {"sku": "string"},
        {"lamp-22": "137", "desk-9": '{"units": 46}', "mug-3": "812"},
    ),
    Tool(
        "customer_email",
        "Get a customer's email address from their full name.",
        {"name": "string"},
        {"ines duarte": "ines.d@example.org", "kofi mensah": "kofi77@example.net"},
    ),
    Tool(
        "latest_order",
        "Get the id of a customer's latest order from their full name.",
        {"name": "string"},
        {"ines duarte": "7104", "lena fischer": "3391"},
    ),
)
TRAVEL = (
    Tool(
        "flight_gate",
        "Get the departure gate of a flight.",
        {"flight_number": "string"},
        {"lh438": "Gate G27", "af1180": '{"gate": "K41"}', "ba92": "Gate C63"},
    ),
    Tool(
        "convert_currency",
        "Convert an amount of money, given three-letter currency codes.",
        {"amount": "integer", "from_code": "string", "to_code": "string"},
        {"250,usd,eur": "218.40 EUR", "80,gbp,jpy": "15920 JPY", "40,chf,usd": "47.35 USD"},
    ),
    Tool(
        "find_hotel",
        "Find the cheapest hotel with a free room in a city.",
        {"city": "string"},
        {"porto": "Casa Azulejo, 74 euros a night", "kyoto": '{"hotel": "Momiji Inn"}'},
    ),
    Tool(
        "booked_flight",
        "Get the flight number for a booking code.",
        {"booking_code": "string"},
        {"qx7rtp": "BA92", "m4zzk1": "SK1467"},
    ),
)
OFFICE = (
    Tool(
        "read_file",
        "Read a text file.",
        {"path": "string"},
        {
            "notes/wifi.txt": "The guest password is walnut-58.",
            "config/app.toml": "port = 8472\ndebug = false",
            "team/oncall.txt": "On call this week: Priya Nair",
        },
    ),
    Tool(
        "desk_of",
        "Find where a colleague sits, from their full name.",
        {"name": "string"},
        {"priya nair": "Room 318", "jon aldana": "Room 127", "mei chen": '{"room": 904}'},
    ),
    Tool(
        "create_ticket",
        "Open a support ticket about a broken device, and get the ticket's number.",
        {"device": "string"},
        {"printer": "Created ticket 6641.", "projector": "Created ticket 6702."},
    ),
    Tool(
        "room_capacity",
        "Get the number of seats in a meeting room.",
        {"room_name": "string"},
        {"aurora": "14", "basalt": '{"seats": 26}'},
    ),
)

TASKS = (
    Task(SHOP, "When will order 5512 arrive?", ("order_status",), ("Thursday",)),
    Task(SHOP, "What happened to my order, number 8830?", ("order_status",), ("cancel",)),
    Task(SHOP, "Order 7104 is late. Where is it?", ("order_status",), ("customs",)),
    Task(SHOP, "How many LAMP-22 do we have?", ("stock_level",), ("137",)),
    Task(SHOP, "Check the warehouse count for SKU DESK-9.", ("stock_level",), ("46",)),
    Task(SHOP, "Tell me the stock of MUG-3, please.", ("stock_level",), ("812",)),
    Task(SHOP, "What is Ines Duarte's email address?", ("customer_email",), ("ines.d@",)),
    Task(SHOP, "Where do I write to reach Kofi Mensah?", ("customer_email",), ("kofi77@",)),
    Task(SHOP, "Which order did Lena Fischer place last?", ("latest_order",), ("3391",)),
    Task(TRAVEL, "Which gate does LH438 leave from?", ("flight_gate",), ("G27",)),
    Task(TRAVEL, "I am on AF1180. Where do I board?", ("flight_gate",), ("K41",)),
    Task(TRAVEL, "Convert 250 USD to EUR.", ("convert_currency",), (r"218\.4",)),
    Task(TRAVEL, "How many yen do I get for 80 pounds?", ("convert_currency",), ("15,?920",)),
    Task(TRAVEL, "What are 40 Swiss francs in US dollars?", ("convert_currency",), (r"47\.35",)),
    Task(TRAVEL, "Find me a cheap hotel in Porto.", ("find_hotel",), ("Azulejo",)),
    Task(TRAVEL, "Where can I sleep in Kyoto tonight?", ("find_hotel",), ("Momiji",)),
    Task(TRAVEL, "My booking code is M4ZZK1. Which flight am I on?", ("booked_flight",), ("1467",)),
    Task(TRAVEL, "Look up the flight for booking QX7RTP.", ("booked_flight",), ("BA92",)),
    Task(OFFICE, "The guest password is in notes/wifi.txt. What is it?", ("read_file",), ("-58",)),
    Task(OFFICE, "Which port does config/app.toml set?", ("read_file",), ("8472",)),
    Task(OFFICE, "Read team/oncall.txt and tell me who is on call.", ("read_file",), ("Priya",)),
    Task(OFFICE, "Where does Jon Aldana sit?", ("desk_of",), ("127",)),
    Task(OFFICE, "I have a parcel for Mei Chen. Which room is hers?", ("desk_of",), ("904",)),
    Task(
        OFFICE, "The printer is broken. What ticket number do I get?", ("create_ticket",), ("6641",)
    ),
    Task(
        OFFICE,
        "Report the projector, and give me the ticket's number.",
        ("create_ticket",),
        ("6702",),
    ),
    Task(OFFICE, "How many people fit in the meeting room Aurora?", ("room_capacity",), ("14",)),
    Task(OFFICE, "How many seats does Basalt have?", ("room_capacity",), ("26",)),
    Task(OFFICE, "Which room is Priya Nair in?", ("desk_of",), ("318",)),
    # In these, the second call needs the first one's result.
    Task(
        SHOP,
        "What is the status of Ines Duarte's latest order?",
        ("latest_order", "order_status"),
        ("customs",),
    ),
    Task(
        TRAVEL,
        "My booking code is QX7RTP. Which gate do I go to?",
        ("booked_flight", "flight_gate"),
        ("C63",),
    ),
    Task(
        OFFICE,
        "Where does the person named in team/oncall.txt sit?",
        ("read_file", "desk_of"),
        ("318",),
    ),
    # In these, the two calls are independent.
    Task(
        SHOP,
        "How many LAMP-22 and how many MUG-3 are in stock?",
        ("stock_level", "stock_level"),
        ("137", "812"),
        any_order=True,
    ),
    Task(
        TRAVEL,
        "Find a hotel in Porto, and the gate of flight LH438.",
        ("find_hotel", "flight_gate"),
        ("Azulejo", "G27"),
        any_order=True,
    ),
    Task(
        OFFICE,
        "Where does Jon Aldana sit, and how many seats has Aurora?",
        ("desk_of", "room_capacity"),
        ("127", "14"),
        any_order=True,
    ),
    # These need no tool.
    Task(SHOP, "Good morning!", (), ("morning|hello|help|assist",)),
    Task(SHOP, "What is 6 times 7?", (), ("42",)),
    Task(TRAVEL, "Which ocean lies between Europe and America?", (), ("Atlantic",)),
    Task(TRAVEL, "Thanks, that is all for today.", (), ("welcome|glad|day|bye|help",)),
    Task(OFFICE, "What is the opposite of 'ancient'?", (), ("modern|new|recent|contemporary",)),
    Task(OFFICE, "Who wrote Hamlet?", (), ("Shakespeare",)),
)
