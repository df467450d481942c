file(GLOB_RECURSE scripts RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS *.py)
file(GLOB data RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} CONFIGURE_DEPENDS data/*)

# The library is installed as a package beside AbdoSeg.py.
slicerMacroBuildScriptedModule(NAME AbdoSegLib SCRIPTS ${scripts} RESOURCES ${data} WITH_SUBDIR)
