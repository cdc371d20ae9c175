import numpy as np
import pandas as pd
import pytest
from selenium.webdriver.support.select import Select

from cytolab.data.reading.tables import read_table
from cytolab.review.page import LEAVE_OUT, Overview, write_review

MARKUP = "</script><img src=x onerror=\"document.title='run'\"> {{ 1 + 1 }}"
PICTURE = np.random.default_rng(0).integers(0, 255, (60, 80, 3), np.uint8)
LABELS = pd.DataFrame(
    {
        "image": ["細胞.png", 'a, "b".png', "=1+1.png", MARKUP, "no card.png"],
        "x": [1.5, 2, 3, 4, -5],
        "label": ["normal", "normal", "high", "-low", "unlisted"],
        "group": ["007", "7", "7", "8", "9"],
    }
)


@pytest.fixture
def page(browser, tmp_path):
    cards = pd.DataFrame(
        {
            "picture": [PICTURE] * 44,
            "row": [0, 1, 0, 2] + [3] * 40,
            "category": ["label", "label", "blurred", "blurred"] + [MARKUP] * 40,
            "caption": MARKUP,
            "suggestion": ["high", None, "", LEAVE_OUT] + [None] * 40,
        }
    )
    places = pd.DataFrame({"x": [0.25, 0.75], "y": [0.5, 0.1], "category": [MARKUP, "label"], "card": [43, -1]})
    extras = {"overviews": [Overview(MARKUP, PICTURE, places)], "notes": [MARKUP], "colours": {"blurred": (1, 2, 3)}}
    write_review(tmp_path / "review.html", MARKUP, cards, LABELS, ["normal", "-low", "high"], **extras)
    browser.get((tmp_path / "review.html").as_uri())
    return lambda selector: browser.find_elements("css selector", selector)


def test_corrections_reach_the_download_and_nothing_else_changes(browser, page):
    menus = [Select(menu) for menu in page(".card select")[:4]]
    page(".card button")[0].click()
    assert menus[2].first_selected_option.text == "high"  # another card of the same row
    menus[1].select_by_visible_text("-low")
    menus[3].select_by_visible_text(LEAVE_OUT)
    assert page("#count")[0].text == "3 corrected"
    path = browser.download()
    expected = LABELS.assign(label=["high", "-low", "", "-low", "unlisted"]).drop(2)
    assert read_table(path, ["image", "label", "group"]).to_numpy().tolist() == expected.to_numpy().tolist()
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")
    menus[3].select_by_visible_text("high")
    assert "'=1+1.png,3.0,high" in (text := browser.download().read_text("utf-8-sig")) and text.count("'-low") == 2


def test_text_stays_text_and_nothing_is_fetched(browser, page):
    assert {page(selector)[0].text for selector in ("h1", ".note", "#overviews figcaption")} == {MARKUP}
    assert page(".card")[4].text.count(MARKUP) == 2
    assert len(page("img")) == len(page("img[src^='data:']")) == 45
    assert browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_filters_count_and_a_dot_leads_to_its_card(browser, page):
    filters = page("#filters button")
    assert [button.text for button in filters] == ["All (44)", "blurred (2)", "label (2)", f"{MARKUP} (40)"]
    filters[1].click()
    assert len(page(".card:not([hidden]), .dot:not([hidden])")) == 2
    assert "1, 2, 3" in page(".card")[2].value_of_css_property("border-top-color")
    filters[0].click()
    picture, dot = page(".map img")[0].rect, page("button.dot")[0]
    assert dot.rect["x"] + dot.rect["width"] / 2 == pytest.approx(picture["x"] + picture["width"] / 4, abs=1)
    dot.click()
    assert browser.switch_to.active_element == page(".card")[43]
    assert browser.execute_script("return document.activeElement.getBoundingClientRect().top < innerHeight")


def test_a_page_with_no_cards_still_downloads(browser, tmp_path):
    write_review(tmp_path / "review.html", "Nothing", pd.DataFrame(), LABELS, [])
    browser.get((tmp_path / "review.html").as_uri())
    assert read_table(browser.download(), ["label"])["label"].tolist() == LABELS["label"].tolist()
