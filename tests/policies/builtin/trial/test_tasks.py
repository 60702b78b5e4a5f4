import pytest

from tests.support.messages import assistant, prose, system, user
from tests.support.rig import Rig
from tokenweir_policies.builtin.trial.tasks import find_task

HELPFUL = system("You are a helpful assistant.")
RULES = "Answer with one word. Never explain."


def text(number):
    return f"{prose(number, 12)} {prose(-number - 1, 9)}"


def name(number):
    return f"Person{number}"


def examples(label):
    return [
        user("My parcel is late."),
        assistant(label),
        user("I was charged twice."),
        assistant("bill"),
    ]


# Each gives a request from its number, under the first wording or a changed one.
FORMS = {
    "instructions": lambda n, new: [system(RULES + " Be strict." * new), user(text(n))],
    "a clock": lambda n, new: [
        system(f"It is 10:{n % 60:02}. {RULES}{' No.' * new}"),
        user(text(n)),
    ],
    "a name in a sentence": lambda n, new: [
        system(f"{['Classify the mail from', 'Rate the risk of'][new]} {name(n)} today. {RULES}"),
        user(text(n)),
    ],
    "a rule after a name": lambda n, new: [
        system(f"The customer is {name(n)}. {'Refuse refunds. ' * new}{RULES}"),
        user(text(n)),
    ],
    "a label": lambda n, new: [
        HELPFUL,
        user(f"{['Classify this', 'Into German'][new]}:\n{text(n)}"),
    ],
    "Chinese": lambda n, new: [
        HELPFUL,
        user(f"{['请给下面的工单分类', '请把下面的工单译成德语'][new]}：{text(n)}"),
    ],
    "one line": lambda n, new: [
        user(f"{['Classify', 'Translate'][new]} the next ticket. {text(n)}")
    ],
    "a last line": lambda n, new: [
        HELPFUL,
        user(f"Ticket:\n{text(n)}\n{['Classify', 'Rate'][new]} it."),
    ],
    "only a last line": lambda n, new: [
        user(f"{text(n)}\n\n{['Classify', 'Rate'][new]} the ticket.")
    ],
    "examples": lambda n, new: [HELPFUL, *examples(["late", "slow"][new]), user(text(n))],
    "only examples": lambda n, new: [*examples(["late", "slow"][new]), user(text(n))],
    "a closing message": lambda n, new: [
        HELPFUL,
        user(text(n)),
        system(["Classify.", "Rate."][new]),
    ],
    "a long template": lambda n, new: [
        user(
            "\n".join(
                [*(prose((line, "rule"), 9) for line in range(60)), "Be strict." * new, text(n)]
            )
        )
    ],
}


async def ids_of(rig, requests):
    found = [await find_task(await rig.context_for(each), "", None) for each in requests]
    return [each and each.id for each in found]


@pytest.mark.parametrize("form", FORMS)
async def test_a_task_is_found_and_a_changed_template_is_another(form):
    rig, build = Rig(), FORMS[form]
    [task] = set((await ids_of(rig, [build(n, 0) for n in range(700)]))[20:])
    changed = await ids_of(rig, [build(n, 1) for n in range(700, 760)])
    assert task is not None
    # Words that are added beside the text that varies cannot be told from it until they recur.
    assert task not in changed[60 * (form == "a long template") :]


async def test_greetings_and_free_chat_make_no_tasks_of_their_own():
    rig, greetings = Rig(), ["Hi,", "Hello,", "Dear team,", "Hey!", "Morning,"]
    mails = [[system(RULES), user(f"{greetings[n % 5]}\n{text(n)}")] for n in range(200)]
    assert len(set((await ids_of(rig, mails))[20:])) == 1
    assert set(await ids_of(rig, [[user(text(n))] for n in range(20)])) == {None}


async def test_a_conversation_that_is_first_seen_under_way_is_no_task():
    windows = [
        [system(RULES), user(text(n)), assistant(text(n + 99)), user("And?")] for n in range(20)
    ]
    assert set(await ids_of(Rig(), windows)) == {None}


async def test_a_popular_question_stays_in_its_task():
    asked = [[system(RULES), user(f"{text(n % 7)}\nYes or no?")] for n in range(100)]
    assert len(set((await ids_of(Rig(), asked))[10:])) == 1
