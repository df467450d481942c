"""Stand-ins for the base classes in `slicer.ScriptedLoadableModule`."""

import sys
import unittest


class ScriptedLoadableModule:
    def __init__(self, parent):
        self.parent, self.moduleName = parent, type(self).__name__

    def runTest(self):
        """The Self Tests module calls this."""
        getattr(sys.modules[self.__module__], f"{self.moduleName}Test")().runTest()


class ScriptedLoadableModuleWidget:
    def __init__(self, parent):
        self.parent = parent
        self.layout = parent.layout()

    def setup(self):
        """The real one adds the developer's Reload buttons."""


class ScriptedLoadableModuleLogic:
    pass


class ScriptedLoadableModuleTest(unittest.TestCase):
    def runTest(self):
        """Like the real one, this calls every method with `test` anywhere in its name."""
        for name in dir(self):
            if "test" in name and callable(method := getattr(self, name)):
                self.setUp()
                method()
                self.tearDown()
