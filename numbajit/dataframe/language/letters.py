"""The methods of a string that change the case of its letters, or test their class."""

from __future__ import annotations

from numbajit.dataframe.language import unicode, utf8
from numbajit.dataframe.language.strings import String, extends, kept


@extends
class _Letters(String):
    def _in_case(self, name: str) -> String:
        start = utf8.reserve(unicode.GROWTH * self._size)
        return kept(start, unicode.change_case(name, self._start, self._end, start))

    def upper(self) -> String:
        return self._in_case("upper")

    def lower(self) -> String:
        return self._in_case("lower")

    def casefold(self) -> String:
        return self._in_case("casefold")

    def swapcase(self) -> String:
        return self._in_case("swapcase")

    def title(self) -> String:
        return self._in_case("title")

    def capitalize(self) -> String:
        return self._in_case("capitalize")

    def _has(self, name: str, is_in_class: bool) -> bool:
        """Whether some letter is in a class, or else whether some letter is not."""
        address = self._start
        while address < self._end:
            code, address = utf8.decode(address, self._end)
            if unicode.is_in_class(name, code) == is_in_class:
                return True
        return False

    def _is_all(self, name: str) -> bool:
        return self._size > 0 and not self._has(name, False)

    def isalnum(self) -> bool:
        return self._is_all("isalnum")

    def isalpha(self) -> bool:
        return self._is_all("isalpha")

    def isdecimal(self) -> bool:
        return self._is_all("isdecimal")

    def isdigit(self) -> bool:
        return self._is_all("isdigit")

    def isnumeric(self) -> bool:
        return self._is_all("isnumeric")

    def isspace(self) -> bool:
        return self._is_all("isspace")

    def isascii(self) -> bool:
        return len(self) == self._size

    def isprintable(self) -> bool:
        return not self._has("isprintable", False)

    def isupper(self) -> bool:
        return self._has("isupper", True) and not self._has("fits isupper", False)

    def islower(self) -> bool:
        return self._has("islower", True) and not self._has("fits islower", False)

    def istitle(self) -> bool:
        address, in_word, has_case = self._start, False, False
        while address < self._end:
            code, address = utf8.decode(address, self._end)
            starts, goes_on = (
                unicode.is_in_class("istitle", code),
                unicode.is_in_class("islower", code),
            )
            if starts if in_word else goes_on:
                return False
            in_word = starts or goes_on
            has_case |= in_word
        return has_case
