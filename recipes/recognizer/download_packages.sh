#!/usr/bin/env bash
# Usage: download_packages.sh PACKAGE_DIRECTORY
# Unpacks the fonts and texts of Debian 12 and npm packages, one subdirectory for each. Nothing is installed.
set -euo pipefail
mkdir -p "$1/archives"
cd "$1/archives"

debian_fonts="croscore crosextra-caladea crosextra-carlito liberation oldstandard texgyre urw-base35 3270 adf-accanthis
adf-baskervald adf-berenis adf-gillius adf-romande adf-switzera adf-tribun adf-universalis adf-verana anonymous-pro b612
bebas-neue cabin cantarell cardo century-catalogue clear-sans cmu comic-neue courier-prime dancingscript dejavu-core
dejavu-extra dosis dotgothic16 ebgaramond fanwood freefont-ttf gnutypewriter go goudybookletter hack inconsolata inter
junicode karla lato league-spartan lindenhill linuxlibertine manrope ocr-a ocr-b open-sans opendin oxygen paratype play
quicksand roboto-slab roboto-unhinted routed-gothic sil-charis sil-gentium-basic stix tiresias tuffy vollkorn
yanone-kaffeesatz wine terminus jetbrains-mono blankenburg gamaliel humor-sans dkg-handwriting league-mono gfs-didot
gfs-artemisia gfs-baskerville gfs-bodoni-classic gfs-didot-classic gfs-gazis gfs-neohellenic gfs-olga gfs-porson
gfs-solomos gfs-theokritos texgyre-math lmodern oflb-asana-math symbola"
npm_fonts="abril-fatface anton antonio archivo-narrow bodoni-moda caveat doto kalam lekton michroma patrick-hand
playfair-display pt-sans-narrow saira-condensed share-tech-mono sometype-mono special-elite ubuntu ubuntu-condensed
ubuntu-mono unifrakturcook unifrakturmaguntia vt323 oswald lobster pacifico bangers righteous poppins barlow-condensed
fjalla-one permanent-marker architects-daughter indie-flower courgette satisfy russo-one orbitron germania-one
sorts-mill-goudy yeseva-one prata teko overpass-mono league-gothic"

# shellcheck disable=SC2046,SC2086
apt-get download -qq texlive-fonts-extra fortunes fortunes-{de,es,it,pl,cs,ru,br} wordnet-base dict-gcide \
  debian-handbook wngerman wamerican-large tesseract-ocr-{grc,lat} $(printf 'fonts-%s ' $debian_fonts)
# shellcheck disable=SC2046,SC2086
npm pack --silent $(printf '@fontsource/%s ' $npm_fonts)

mkdir -p ../texlive
dpkg --fsys-tarfile texlive*.deb | tar x -C ../texlive --wildcards '*.otf' '*.ttf'
rm texlive*.deb
for archive in *.deb; do dpkg -x "$archive" "../${archive%%_*}"; done
for archive in *.tgz; do
  mkdir -p "../npm-${archive%.tgz}"
  tar xzf "$archive" -C "../npm-${archive%.tgz}"
done
