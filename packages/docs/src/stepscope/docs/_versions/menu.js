// The version menu and notice of every page. `stepscope-docs versions` fills in the list.
(() => {
  const versions = /* versions */ [];
  const script = document.currentScript;
  const byFolder = (folder) => versions.find((version) => version.folder === folder);
  const current = byFolder(script.dataset.folder);
  if (!current) return;

  const address = (version, page) => new URL(`${version.folder}/${page}`, script.src).href;

  // The same page in another version, or its front page if it has no such page.
  async function counterpart(version) {
    const same = address(version, script.dataset.page);
    const response = await fetch(same, { method: "HEAD" }).catch(() => null);
    return response?.ok ? same + location.hash : address(version, "index.html");
  }

  function addMenu() {
    const menu = document.createElement("select");
    menu.id = "stepscope-versions";
    menu.setAttribute("aria-label", "Version");
    for (const version of versions) {
      const selected = version === current;
      menu.add(new Option(version.name, version.folder, selected, selected));
    }
    menu.addEventListener("change", async () => {
      location.href = await counterpart(byFolder(menu.value));
    });
    // The Back button restores the page with the other version still chosen.
    addEventListener("pageshow", () => (menu.value = current.folder));

    const search = document.querySelector(".wy-side-nav-search [role=search]");
    if (search) {
      menu.style.cssText = "display: block; margin: 0 auto 0.8em; max-width: 100%; color: #404040";
      search.before(menu);
    } else {
      menu.style.cssText = "position: fixed; right: 1em; bottom: 1em; z-index: 1000";
      document.body.append(menu);
    }
  }

  function addNotice({ text, newest }) {
    const version = byFolder(newest);
    const link = document.createElement("a");
    link.textContent = version.name;
    link.href = address(version, "index.html");
    counterpart(version).then((better) => (link.href = better));

    const title = document.createElement("p");
    title.className = "admonition-title";
    title.textContent = "Version";
    const body = document.createElement("p");
    body.append(`${text} The newest release is `, link, ".");
    const notice = document.createElement("div");
    notice.id = "stepscope-version-notice";
    notice.className = "admonition warning";
    notice.append(title, body);

    const places = ["article", "[role=main]", "main", "body"];
    places.map((place) => document.querySelector(place)).find(Boolean).prepend(notice);
  }

  // pydata's theme draws its own menu, from switcher.json, where a project has set that up.
  if (!document.querySelector(".version-switcher__container")) addMenu();
  if (current.notice) addNotice(current.notice);
})();
