cmake_minimum_required(VERSION 3.28)

project(AbdoSeg)

set(EXTENSION_CONTRIBUTORS "The AbdoSeg project")
set(EXTENSION_DESCRIPTION "Segments an abdominal CT in seconds, offline, and plans endoscopic ultrasound. Research software, not a medical device.")
set(EXTENSION_DEPENDS "NA")
# Before submitting to the ExtensionsIndex, set these to the published repository, AbdoSeg.png and
# docs/images/plan.png, and set scm_type and scm_url in AbdoSeg.json.
set(EXTENSION_HOMEPAGE "")
set(EXTENSION_ICONURL "")
set(EXTENSION_SCREENSHOTURLS "")
set(EXTENSION_LICENSE_FILE ${CMAKE_CURRENT_SOURCE_DIR}/LICENSE)
set(EXTENSION_README_FILE ${CMAKE_CURRENT_SOURCE_DIR}/README.md)

find_package(Slicer REQUIRED)
include(${Slicer_USE_FILE})

add_subdirectory(AbdoSeg)
add_subdirectory(AbdoSegLib)

include(${Slicer_EXTENSION_GENERATE_CONFIG})
include(${Slicer_EXTENSION_CPACK})
